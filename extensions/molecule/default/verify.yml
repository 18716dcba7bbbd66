---
- name: The cluster works
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Start a server on the control plane and a client on the worker
      ansible.builtin.command:
        argv: "{{ scenario_kubectl + ['apply', '-f', playbook_dir ~ '/files/service.yml'] }}"
      register: applied
      until: applied is success
      retries: 60
      changed_when: true

    - name: Check every machine
      machinist.k8s.bootstrap_check:
        cluster: "{{ machinist_cluster }}"
        timeout: 600
      register: checked
      failed_when: checked.machines | default([]) | selectattr('provider_id') | length != 2 or checked.failed | default(false)

    - name: Plan a larger pool in check mode
      ansible.builtin.command:
        argv:
          - ansible-playbook
          - machinist.k8s.provision
          - --check
          - --diff
          - --inventory={{ playbook_dir }}/inventory
          - --extra-vars=scenario_workers=3
      register: planned
      changed_when: false

    - name: List the machines
      machinist.k8s.machine_info:
        cluster: "{{ machinist_cluster }}"
      register: info

    - name: The plan was shown and nothing was created
      ansible.builtin.assert:
        that:
          - planned.stdout is search('create +trial-work-1 ') and planned.stdout is search('join +trial-work-2 ')
          - planned.stdout is search('changed=1')
          - info.machines | map(attribute='name') | list == ['trial-cp-0', 'trial-work-0', 'trial-spare-0']

    - name: Give the spare guest as an ssh host
      ansible.builtin.include_tasks: tasks/given_host.yml

    - name: Wait until the client has reached the Service by its name
      ansible.builtin.command:
        argv: "{{ scenario_kubectl + ['wait', 'pod/client', '--for=jsonpath={.status.phase}=Succeeded', '--timeout=15m'] }}"
      changed_when: false

    - name: It got the server's answer
      ansible.builtin.command:
        argv: "{{ scenario_kubectl + ['logs', 'client'] }}"
      register: answer
      changed_when: false
      failed_when: answer.stdout != 'hello'
