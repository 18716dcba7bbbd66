"""The keys of kubeadm's documents, and the type of each. Tests hold them against the real kubeadm."""

from __future__ import annotations

from enum import Enum, auto
from typing import Any


class Leaf(Enum):
    TEXT = auto()
    BOOLEAN = auto()
    INTEGER = auto()
    NUMBER = auto()
    DURATION = auto()
    FLAGS = auto()
    ANY = auto()


# A Leaf; a list of one shape; or a mapping of keys to shapes, in which EVERY stands for keys of the user's choice.
Shape = Any
EVERY = "*"
TEXT, BOOLEAN, INTEGER, NUMBER, DURATION, FLAGS, ANY = Leaf
KUBEADM_API = "kubeadm.k8s.io/v1beta4"


def _each(shape: Shape, keys: str) -> dict[str, Shape]:
    return dict.fromkeys(keys.split(), shape)


_IMAGE = _each(TEXT, "imageRepository imageTag")
_GATES = {"featureGates": {EVERY: BOOLEAN}}
_TAINTS = [_each(TEXT, "key value effect timeAdded")]
_PROCESS = {"extraArgs": FLAGS, "extraEnvs": [{"name": TEXT, "value": TEXT, "valueFrom": ANY}]}
_COMPONENT = {**_PROCESS, "extraVolumes": [{**_each(TEXT, "name hostPath mountPath pathType"), "readOnly": BOOLEAN}]}
_ENDPOINT = {"localAPIEndpoint": {"advertiseAddress": TEXT, "bindPort": INTEGER}, "certificateKey": TEXT}
_NODE = {
    "dryRun": BOOLEAN,
    "nodeRegistration": {
        **_each(TEXT, "name criSocket imagePullPolicy"),
        "taints": _TAINTS,
        "kubeletExtraArgs": FLAGS,
        "ignorePreflightErrors": [TEXT],
        "imagePullSerial": BOOLEAN,
    },
    "skipPhases": [TEXT],
    "patches": {"directory": TEXT},
    "timeouts": _each(
        DURATION,
        """controlPlaneComponentHealthCheck kubeletHealthCheck kubernetesAPICall etcdAPICall tlsBootstrap discovery
        upgradeManifests""",
    ),
}

INIT = {
    **_NODE,
    **_ENDPOINT,
    "bootstrapTokens": [
        {**_each(TEXT, "token description expires"), "ttl": DURATION, **_each([TEXT], "usages groups")}
    ],
}
JOIN = {
    **_NODE,
    "caCertPath": TEXT,
    "controlPlane": _ENDPOINT,
    "discovery": {
        "bootstrapToken": {
            **_each(TEXT, "token apiServerEndpoint"),
            "caCertHashes": [TEXT],
            "unsafeSkipCAVerification": BOOLEAN,
        },
        "file": {"kubeConfigPath": TEXT},
        "tlsBootstrapToken": TEXT,
    },
}
CLUSTER = {
    **_GATES,
    **_each(TEXT, "kubernetesVersion controlPlaneEndpoint certificatesDir imageRepository clusterName"),
    **_each(DURATION, "certificateValidityPeriod caCertificateValidityPeriod"),
    **_each(_COMPONENT, "controllerManager scheduler"),
    "encryptionAlgorithm": TEXT,
    "networking": ANY,
    "apiServer": {**_COMPONENT, "certSANs": [TEXT]},
    "etcd": {
        "local": {**_IMAGE, **_PROCESS, "dataDir": TEXT, **_each([TEXT], "serverCertSANs peerCertSANs")},
        "external": ANY,
    },
    "dns": {**_IMAGE, "disabled": BOOLEAN},
    "proxy": {"disabled": BOOLEAN},
}
KUBELET = {
    **_GATES,
    **_each(
        TEXT,
        """address cgroupDriver cgroupRoot clusterDomain configMapAndSecretChangeDetectionStrategy containerLogMaxSize
        containerRuntimeEndpoint contentType cpuManagerPolicy hairpinMode healthzBindAddress
        imagePullCredentialsVerificationPolicy imageServiceEndpoint kubeReservedCgroup kubeletCgroups
        memoryManagerPolicy podCIDR podLogsDir providerID reservedSystemCPUs resolvConf showHiddenMetricsForVersion
        staticPodPath staticPodURL systemCgroups systemReservedCgroup tlsCertFile tlsMinVersion tlsPrivateKeyFile
        topologyManagerPolicy topologyManagerScope volumePluginDir""",
    ),
    **_each(
        BOOLEAN,
        """cgroupsPerQOS cpuCFSQuota enableContentionProfiling enableControllerAttachDetach enableDebugFlagsHandler
        enableDebuggingHandlers enableProfilingHandler enableServer enableSystemLogHandler enableSystemLogQuery
        failCgroupV1 failSwapOn kernelMemcgNotification localStorageCapacityIsolation makeIPTablesUtilChains
        mergeDefaultEvictionSettings protectKernelDefaults registerNode rotateCertificates runOnce seccompDefault
        serializeImagePulls serverTLSBootstrap singleProcessOOMKill""",
    ),
    **_each(
        INTEGER,
        """containerLogMaxFiles containerLogMaxWorkers eventBurst eventRecordQPS evictionMaxPodGracePeriod healthzPort
        imageGCHighThresholdPercent imageGCLowThresholdPercent iptablesDropBit iptablesMasqueradeBit kubeAPIBurst
        kubeAPIQPS maxOpenFiles maxParallelImagePulls maxPods nodeLeaseDurationSeconds nodeStatusMaxImages oomScoreAdj
        podPidsLimit podsPerCore port readOnlyPort registryBurst registryPullQPS""",
    ),
    **_each(
        DURATION,
        """containerLogMonitorInterval cpuCFSQuotaPeriod cpuManagerReconcilePeriod evictionPressureTransitionPeriod
        fileCheckFrequency httpCheckFrequency imageMaximumGCAge imageMinimumGCAge nodeStatusReportFrequency
        nodeStatusUpdateFrequency runtimeRequestTimeout shutdownGracePeriod shutdownGracePeriodCriticalPods
        streamingConnectionIdleTimeout syncFrequency volumeStatsAggPeriod""",
    ),
    **_each(
        [TEXT],
        "allowedUnsafeSysctls clusterDNS enforceNodeAllocatable preloadedImagesVerificationAllowlist tlsCipherSuites",
    ),
    **_each(
        {EVERY: TEXT},
        """cpuManagerPolicyOptions evictionHard evictionMinimumReclaim evictionSoft evictionSoftGracePeriod kubeReserved
        qosReserved systemReserved topologyManagerPolicyOptions""",
    ),
    **_each(ANY, "logging reservedMemory staticPodURLHeader tracing"),
    "authentication": {
        "anonymous": {"enabled": BOOLEAN},
        "webhook": {"enabled": BOOLEAN, "cacheTTL": DURATION},
        "x509": {"clientCAFile": TEXT},
    },
    "authorization": {"mode": TEXT, "webhook": _each(DURATION, "cacheAuthorizedTTL cacheUnauthorizedTTL")},
    "crashLoopBackOff": {"maxContainerRestartPeriod": DURATION},
    "memorySwap": {"swapBehavior": TEXT},
    "memoryThrottlingFactor": NUMBER,
    "registerWithTaints": _TAINTS,
    "shutdownGracePeriodByPodPriority": [_each(INTEGER, "priority shutdownGracePeriodSeconds")],
    "userNamespaces": {"idsPerPod": INTEGER},
}
_SYNC = _each(DURATION, "syncPeriod minSyncPeriod")
_TABLES = {**_SYNC, "masqueradeBit": INTEGER, "masqueradeAll": BOOLEAN}
PROXY = {
    **_GATES,
    **_each(
        TEXT,
        """bindAddress clusterCIDR detectLocalMode healthzBindAddress hostnameOverride metricsBindAddress mode portRange
        showHiddenMetricsForVersion""",
    ),
    **_each(BOOLEAN, "bindAddressHardFail enableProfiling windowsRunAsService"),
    **_each(ANY, "clientConnection logging winkernel"),
    "configSyncPeriod": DURATION,
    "conntrack": {
        **_each(INTEGER, "maxPerCore min"),
        **_each(DURATION, "tcpCloseWaitTimeout tcpEstablishedTimeout udpStreamTimeout udpTimeout"),
        "tcpBeLiberal": BOOLEAN,
    },
    "detectLocal": _each(TEXT, "bridgeInterface interfaceNamePrefix"),
    "iptables": {**_TABLES, "localhostNodePorts": BOOLEAN},
    "ipvs": {
        **_SYNC,
        **_each(DURATION, "tcpFinTimeout tcpTimeout udpTimeout"),
        "excludeCIDRs": [TEXT],
        "scheduler": TEXT,
        "strictARP": BOOLEAN,
    },
    "nftables": _TABLES,
    "nodePortAddresses": [TEXT],
    "oomScoreAdj": INTEGER,
}
