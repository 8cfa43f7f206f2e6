# Health rules for widely used projects, in CEL. `self` is the object; `is` and `why` map each
# condition's type to its status and its reason. An expression that cannot be evaluated is false.
# The first rule that covers a kind is used. Without `healthy`, a rule only adds to the general signals.

# cert-manager
- kinds: [Certificate.cert-manager.io]
  failed: >-
    is.Ready == 'False' && !('Issuing' in is && is.Issuing == 'True') &&
    (!(why.Ready in ['DoesNotExist', 'Pending']) || 'Issuing' in is && has(self.status.lastFailureTime))
  healthy: is.Ready == 'True'
- kinds: [Issuer.cert-manager.io, ClusterIssuer.cert-manager.io]
  failed: is.Ready == 'False'
  healthy: is.Ready == 'True'

# Gateway API
- kinds: [GatewayClass.gateway.networking.k8s.io]
  failed: is.Accepted == 'False'
  healthy: is.Accepted == 'True'
- kinds: [Gateway.gateway.networking.k8s.io, ListenerSet.gateway.networking.k8s.io]
  failed: >-
    is.Accepted == 'False' || is.ResolvedRefs == 'False' || self.status.listeners.exists(l, l.conditions.exists(c,
    c.type in ['Accepted', 'ResolvedRefs'] && c.status == 'False' || c.type == 'Conflicted' && c.status == 'True'))
  progressing: self.status.listeners.exists(l, l.conditions.exists(c, c.type == 'Programmed' && c.status != 'True'))
  healthy: is.Accepted == 'True' && is.Programmed == 'True'
- kinds: ["*Route.gateway.networking.k8s.io"]
  failed: >-
    self.status.parents.exists(p, p.conditions.exists(c, c.type in ['Accepted', 'ResolvedRefs'] && c.status == 'False' &&
    !(has(c.observedGeneration) && has(self.metadata.generation) && c.observedGeneration < self.metadata.generation)))
  progressing: self.status.parents.exists(p, p.conditions.exists(c, c.type == 'Programmed' && c.status != 'True'))
  healthy: >-
    size(self.status.parents) > 0 &&
    self.status.parents.exists(p, p.conditions.exists(c, c.type == 'Accepted' && c.status == 'True')) &&
    self.status.parents.all(p, p.conditions.exists(c, c.type == 'Accepted' && c.status != 'Unknown'))
- kinds: [BackendTLSPolicy.gateway.networking.k8s.io]
  failed: self.status.ancestors.exists(a, a.conditions.exists(c, c.type in ['Accepted', 'ResolvedRefs'] && c.status == 'False'))
  healthy: >-
    size(self.status.ancestors) > 0 &&
    self.status.ancestors.all(a, a.conditions.exists(c, c.type == 'Accepted' && c.status == 'True'))

# Cluster API
- kinds: [Cluster.cluster.x-k8s.io]
  suspended: self.spec.paused
  failed: self.status.phase == 'Failed' || self.status.conditions.exists(c, c.status == 'False' && c.severity == 'Error')
  progressing: is.RollingOut == 'True'
  healthy: self.status.phase == 'Provisioned' && (is.Ready == 'True' || is.Available == 'True')
- kinds: [Machine.cluster.x-k8s.io, MachineDeployment.cluster.x-k8s.io, MachinePool.cluster.x-k8s.io]
  suspended: self.spec.paused
  failed: self.status.phase == 'Failed'
  progressing: >-
    is.Ready == 'False' || is.Available == 'False' || is.RollingOut == 'True' ||
    self.status.updatedReplicas < self.spec.replicas || self.status.upToDateReplicas < self.spec.replicas
  healthy: self.status.phase == 'Running'
- kinds: [MachineHealthCheck.cluster.x-k8s.io]
  failed: is.RemediationAllowed == 'False'
  # A machine that is still starting is not counted as healthy.
  progressing: >-
    self.status.currentHealthy < self.status.expectedMachines ||
    !has(self.status.currentHealthy) && self.status.expectedMachines > 0
  healthy: has(self.status)

# Crossplane. The kinds that only configure it have no status.
- kinds: [Provider.pkg.crossplane.io, Function.pkg.crossplane.io, Configuration.pkg.crossplane.io]
  # A package is called unhealthy during every install, so only its revision's own word counts.
  failed: >-
    self.status.conditions.exists(c, c.type == 'Healthy' && c.status == 'False' && c.message.contains('health is "False"') &&
    !c.message.contains('minimum availability'))
  healthy: is.Installed == 'True' && is.Healthy == 'True'
- kinds:
    - Composition.apiextensions.crossplane.io
    - EnvironmentConfig.apiextensions.crossplane.io
    - DeploymentRuntimeConfig.pkg.crossplane.io
    - ProviderConfig.aws.upbound.io
    - ProviderConfig.azure.upbound.io
    - ProviderConfig.gcp.upbound.io
  healthy: "true"
- kinds: ["*.crossplane.io", "*.upbound.io"]
  failed: is.Synced == 'False' && why.Synced != 'ReconcilePaused' || is.LastAsyncOperation == 'False'
  suspended: why.Synced == 'ReconcilePaused'
  progressing: has(self.spec.forProvider) && !('Ready' in is)

# CloudNativePG
- kinds: [Cluster.postgresql.cnpg.io]
  suspended: >-
    self.metadata.annotations['cnpg.io/hibernation'] == 'on' ||
    self.metadata.annotations['cnpg.io/reconciliationLoop'] == 'disabled'
  failed: self.status.phase.matches('(?i)unrecoverable|unable|cannot|invalid|failing over')
  healthy: self.status.phase == 'Cluster in healthy state'
- kinds: [Database.postgresql.cnpg.io, Publication.postgresql.cnpg.io, Subscription.postgresql.cnpg.io]
  failed: self.status.applied == false
  healthy: self.status.applied

# External Secrets
- kinds: ["*SecretStore.external-secrets.io", ExternalSecret.external-secrets.io, PushSecret.external-secrets.io]
  failed: is.Ready == 'False'
  healthy: is.Ready == 'True'
- kinds: [ClusterExternalSecret.external-secrets.io]
  failed: >-
    [self.status.conditions[size(self.status.conditions) - 1]].exists(c, (c.type == 'Ready') != (c.status == 'True'))
  healthy: is.Ready == 'True'

# KEDA. Active only says whether there is work to do.
- kinds: [ScaledObject.keda.sh, ScaledJob.keda.sh]
  suspended: is.Paused == 'True'
  failed: is.Ready == 'False' || is.Fallback == 'True'
  healthy: is.Ready == 'True'

# Prometheus Operator
- kinds:
    - Prometheus.monitoring.coreos.com
    - PrometheusAgent.monitoring.coreos.com
    - Alertmanager.monitoring.coreos.com
    - ThanosRuler.monitoring.coreos.com
  suspended: self.spec.paused
  failed: is.Reconciled == 'False'
  healthy: is.Available == 'True'

# Argo Rollouts. A run that is Running has not passed yet.
- kinds: [Rollout.argoproj.io]
  suspended: self.spec.paused || self.status.phase == 'Paused' || size(self.status.pauseConditions) > 0
  failed: self.status.phase == 'Degraded' || is.InvalidSpec == 'True' || is.Progressing == 'False'
  progressing: >-
    has(self.status.phase) && self.status.phase != 'Healthy' ||
    self.status.updatedReplicas < self.spec.replicas || self.status.replicas > self.status.updatedReplicas ||
    self.status.stableRS != self.status.currentPodHash || self.status.canary.stableRS != self.status.currentPodHash ||
    self.status.blueGreen.activeSelector != self.status.currentPodHash ||
    self.metadata.annotations['rollout.argoproj.io/workload-generation'] != self.status.workloadObservedGeneration
  healthy: self.status.phase == 'Healthy' || is.Available == 'True'
- kinds: [AnalysisRun.argoproj.io, Experiment.argoproj.io]
  failed: self.status.phase in ['Failed', 'Error']
  healthy: self.status.phase == 'Successful'

# Argo Workflows. A schedule has conditions only when something is wrong.
- kinds: [CronWorkflow.argoproj.io]
  suspended: self.spec.suspend
  failed: is.SpecError == 'True' || is.SubmissionError == 'True'
  healthy: "true"

- kinds: [Workflow.argoproj.io]
  suspended: self.spec.suspend
  failed: self.status.phase in ['Failed', 'Error']
  healthy: self.status.phase == 'Succeeded'

# Flux. Nothing reconciles an OCI chart repository.
- kinds: [HelmRepository.source.toolkit.fluxcd.io]
  suspended: self.spec.suspend
  failed: is.FetchFailed == 'True'
  healthy: self.spec.type == 'oci' || is.Ready == 'True'

# Strimzi
- kinds: ["*.kafka.strimzi.io"]
  suspended: is.ReconciliationPaused == 'True'
  failed: is.NotReady == 'True' && why.NotReady != 'Creating' || self.status.connectorStatus.tasks.exists(t, t.state == 'FAILED')
  progressing: self.kind != 'KafkaNodePool' && size(is) == 0

# Knative
- kinds: ["*.serving.knative.dev", "*.eventing.knative.dev", "*.operator.knative.dev"]
  failed: is.Ready == 'False'
  progressing: self.kind != 'EventType' && !('Ready' in is && is.Ready == 'True')
