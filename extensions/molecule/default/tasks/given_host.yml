---
- name: Join the guest and reset it
  vars:
    spare: "{{ info.machines | last }}"
    login:
      user: machinist
      port: "{{ spare.details.ssh_port }}"
      private_key_file: "{{ scenario_data }}/machinist/clusters/trial/id_ed25519"
      known_hosts_file: "{{ scenario_data }}/known_hosts"
      config_file: /dev/null
      host_key_checking: accept_new
    machinist_cluster:
      name: visitors
      kubernetes_version: "1.34.3"
      backend: ssh
      join: {kubeconfig: "{{ scenario_cluster.kubeconfig }}"}
      ssh: "{{ login }}"
      pools:
        - {name: given, hosts: [{name: guest, address: 127.0.0.1}], taints: ["visitor=yes:NoSchedule"]}
    node_names: [get, nodes, "--output=jsonpath={range .items[*]}{.metadata.name}={.spec.providerID} {end}"]
    ours: trial-cp-0=qemu://trial/trial-cp-0 trial-work-0=qemu://trial/trial-work-0
  block:
    - name: Join it to the cluster
      ansible.builtin.include_role:
        name: machinist.k8s.provision

    - name: It is a Node beside the others
      ansible.builtin.command:
        argv: "{{ scenario_kubectl + node_names }}"
      register: nodes
      changed_when: false
      failed_when: nodes.stdout | trim != 'guest=ssh://guest ' ~ ours

    - name: Another cluster refuses it
      machinist.k8s.machine_create:
        cluster: "{{ machinist_cluster | combine({'name': 'others'}) }}"
      register: refused
      failed_when: refused.msg | default('') is not search('not ours')

    - name: Take it out again
      ansible.builtin.include_role:
        name: machinist.k8s.teardown
      vars:
        machinist_confirm: visitors

    - name: Its Node is gone and the others stay
      ansible.builtin.command:
        argv: "{{ scenario_kubectl + node_names }}"
      register: nodes
      changed_when: false
      failed_when: nodes.stdout | trim != ours

    - name: Nothing of the cluster is left on it
      ansible.builtin.command:
        argv:
          - ssh
          - -F/dev/null
          - -i{{ login.private_key_file }}
          - -p{{ login.port }}
          - -oUserKnownHostsFile={{ login.known_hosts_file }}
          - machinist@127.0.0.1
          - sudo sh
        stdin: |
          find /etc/kubernetes /etc/cni/net.d /var/lib/machinist/machine.json -type f 2>/dev/null
          iptables-save | grep -E 'KUBE-|CNI-|MACHINIST'
          ip route show proto 177
          grep machinist.internal /etc/hosts
          ctr -n k8s.io tasks list -q
          echo clean
      register: left
      changed_when: false
      failed_when: left.stdout != 'clean'

    - name: Forget its host key
      ansible.builtin.file:
        path: "{{ login.known_hosts_file }}"
        state: absent
