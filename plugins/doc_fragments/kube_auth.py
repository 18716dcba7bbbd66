"""Documents the options in module_utils/_task/kube_auth.py."""


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  kubeconfig:
    description:
      - The path of a kubeconfig, or its content as text or a mapping. Content is kept out of logs and results.
      - Defaults to E(K8S_AUTH_KUBECONFIG), then E(KUBECONFIG) or C(~/.kube/config), then the service account of the
        pod that the module runs in.
    type: raw
  context:
    description: The kubeconfig context to use instead of the current one. Defaults to E(K8S_AUTH_CONTEXT).
    type: str
  host:
    description:
      - The URL of the API server. Defaults to E(K8S_AUTH_HOST).
      - Together with O(api_key) or O(client_cert), it makes a kubeconfig unnecessary.
    type: str
  api_key:
    description: A bearer token, used instead of the kubeconfig's user. Defaults to E(K8S_AUTH_API_KEY).
    type: str
  ca_cert:
    description: The path of the certificate authority's certificate. Defaults to E(K8S_AUTH_SSL_CA_CERT).
    type: path
    aliases: [ssl_ca_cert]
  client_cert:
    description:
      - The path of a client certificate, used instead of the kubeconfig's user. Defaults to E(K8S_AUTH_CERT_FILE).
    type: path
    aliases: [cert_file]
  client_key:
    description: The path of the key of O(client_cert). Defaults to E(K8S_AUTH_KEY_FILE).
    type: path
    aliases: [key_file]
  validate_certs:
    description:
      - Whether to verify the API server's certificate.
      - Defaults to E(K8S_AUTH_VERIFY_SSL), then to what the kubeconfig says, then to V(true).
    type: bool
    aliases: [verify_ssl]
  proxy:
    description: The URL of a proxy, used instead of the kubeconfig's C(proxy-url). Defaults to E(K8S_AUTH_PROXY).
    type: str
  no_proxy:
    description: Hosts to reach without O(proxy), separated by commas. Defaults to E(K8S_AUTH_NO_PROXY).
    type: str
  impersonate_user:
    description: The user to act as. Defaults to E(K8S_AUTH_IMPERSONATE_USER).
    type: str
  impersonate_groups:
    description: The groups to act as. Defaults to E(K8S_AUTH_IMPERSONATE_GROUPS).
    type: list
    elements: str
requirements:
  - kubernetes >= 37
  - PyYAML >= 6
"""
