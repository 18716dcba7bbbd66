---
- name: A control plane and a worker on this computer
  hosts: localhost
  connection: local
  gather_facts: false
  vars_files:
    - vars/demo.yml
  tasks:
    - name: Bring the cluster up
      when: machinist_demo_state == 'present'
      block:
        - name: Create the machines and make them nodes
          ansible.builtin.include_role:
            name: machinist.k8s.provision

        - name: Check them
          ansible.builtin.include_role:
            name: machinist.k8s.bootstrap_check
          vars:
            machinist_check_timeout: 600
          when: not ansible_check_mode

        - name: Find the kubeconfig
          machinist.k8s.cluster_kubeconfig:
            cluster: "{{ machinist_cluster }}"
          register: __machinist_demo_access

        - name: Say how to use the cluster
          ansible.builtin.debug:
            msg: |
              Ready nodes: {{ machinist_check.machines | selectattr('node_ready') | map(attribute='name') | join(', ') }}
              export KUBECONFIG={{ __machinist_demo_access.path | quote }}
              {% if machinist_demo_backend == 'qemu' and not machinist_demo_internet | bool %}
              The machines cannot reach the internet, so only localhost/machinist/busybox:1 can run.
              To turn it on: make demo INTERNET=true, or -e machinist_demo_internet=true
              {% endif %}
              To remove them: make demo-down, or -e machinist_demo_state=absent
          when: not ansible_check_mode

    - name: Take the cluster down
      ansible.builtin.include_role:
        name: machinist.k8s.teardown
      vars:
        machinist_confirm: demo
      when: machinist_demo_state == 'absent'
