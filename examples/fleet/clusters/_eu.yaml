vars: {region: eu}
