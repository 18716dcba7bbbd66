---
# AWX fills in the injectors, so Ansible must not. Kubeconfigs travel as files, which keeps them out of the environment.
machinist_awx_credential_types:
  - name: machinist.k8s SSH hosts
    description: Host keys and passwords. The private key comes from a Machine credential.
    kind: cloud
    inputs:
      fields:
        - {id: known_hosts, label: Lines of known_hosts, type: string, multiline: true}
        - {id: ssh_password, label: Login password, type: string, secret: true}
        - {id: sudo_password, label: Password for sudo, type: string, secret: true}
        - {id: hosts, label: "Passwords by host name, as JSON", type: string, secret: true, multiline: true}
    injectors:
      file:
        template: !unsafe "{{ known_hosts }}"
      env:
        MACHINIST_SSH_KNOWN_HOSTS_FILE: !unsafe "{{ tower.filename }}"
        MACHINIST_SSH_PASSWORD: !unsafe "{{ ssh_password }}"
        MACHINIST_SUDO_PASSWORD: !unsafe "{{ sudo_password }}"
        MACHINIST_HOSTS: !unsafe "{{ hosts }}"

  - name: machinist.k8s KubeVirt
    description: The cluster that hosts the virtual machines.
    kind: cloud
    inputs:
      fields:
        - {id: kubeconfig, label: Kubeconfig, type: string, secret: true, multiline: true}
      required: [kubeconfig]
    injectors:
      file:
        template: !unsafe "{{ kubeconfig }}"
      env:
        MACHINIST_KUBEVIRT_KUBECONFIG: !unsafe "{{ tower.filename }}"

  - name: machinist.k8s metal-stack
    description: An HMAC key or a token of metal-api.
    kind: cloud
    inputs:
      fields:
        - {id: hmac_key, label: HMAC key, type: string, secret: true}
        - {id: token, label: Token, type: string, secret: true}
    injectors:
      env:
        MACHINIST_METAL_HMAC_KEY: !unsafe "{{ hmac_key }}"
        MACHINIST_METAL_TOKEN: !unsafe "{{ token }}"

  - name: machinist.k8s cluster to join
    description: An administrator's kubeconfig of the cluster that our workers join.
    kind: cloud
    inputs:
      fields:
        - {id: kubeconfig, label: Kubeconfig, type: string, secret: true, multiline: true}
      required: [kubeconfig]
    injectors:
      file:
        template: !unsafe "{{ kubeconfig }}"
      env:
        MACHINIST_JOIN_KUBECONFIG: !unsafe "{{ tower.filename }}"

  - name: machinist.k8s proxy and registries
    description: Logins that nodes need to fetch packages and images.
    kind: cloud
    inputs:
      fields:
        - {id: proxy_login, label: "user:password for the proxy", type: string, secret: true}
        - {id: registry_passwords, label: "Passwords by registry, as JSON", type: string, secret: true, multiline: true}
    injectors:
      env:
        MACHINIST_PROXY_LOGIN: !unsafe "{{ proxy_login }}"
        MACHINIST_REGISTRY_PASSWORDS: !unsafe "{{ registry_passwords }}"

  - name: machinist.k8s files
    description: The contents of the declaration's secret files.
    kind: cloud
    inputs:
      fields:
        - {id: secrets, label: "Contents by name, as JSON", type: string, secret: true, multiline: true}
      required: [secrets]
    injectors:
      env:
        MACHINIST_SECRETS: !unsafe "{{ secrets }}"

  - name: machinist.k8s backups
    description: What opens an archive. S3's keys come from a credential of AWX's own type Amazon Web Services.
    kind: cloud
    inputs:
      fields:
        - {id: passphrase, label: Passphrase, type: string, secret: true}
        - {id: identity, label: Secret key of age, type: string, secret: true, multiline: true}
    injectors:
      env:
        MACHINIST_BACKUP_PASSPHRASE: !unsafe "{{ passphrase }}"
        MACHINIST_BACKUP_IDENTITY: !unsafe "{{ identity }}"

  - name: machinist.k8s other backend
    description: Secrets of a backend from another collection.
    kind: cloud
    inputs:
      fields:
        - {id: secrets, label: "Its secrets, as JSON", type: string, secret: true, multiline: true}
      required: [secrets]
    injectors:
      env:
        MACHINIST_BACKEND: !unsafe "{{ secrets }}"
