vars: {region: us}
