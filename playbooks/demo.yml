---
- name: A control plane and a worker on this computer
  hosts: localhost
  connection: local
  gather_facts: false
  vars_files:
    - vars/demo.yml
  vars:
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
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

        - name: Find the kubectl that came with the node image
          machinist.k8s.node_image:
            cluster: "{{ machinist_cluster }}"
            bundle_only: true
          check_mode: true
          changed_when: false
          register: __machinist_demo_image

        - name: Say how to use the cluster
          ansible.builtin.debug:
            msg: "{{ advice.splitlines() }}"
          vars:
            ours: "{{ __machinist_demo_image.images[0].bundle }}/bin/kubectl"
            runs: "{{ ours is file and lookup('ansible.builtin.pipe', 'uname') == 'Linux' }}"
            kubectl: "{{ lookup('ansible.builtin.pipe', 'command -v kubectl || true') or (ours if runs else '') }}"
            advice: |
              Ready nodes: {{ machinist_check.machines | selectattr('node_ready') | map(attribute='name') | join(', ') }}
              {% if kubectl %}
              {{ kubectl | quote }} --kubeconfig {{ __machinist_demo_access.path | quote }} get nodes
              {% else %}
              Install kubectl, and then: kubectl --kubeconfig {{ __machinist_demo_access.path | quote }} get nodes
              {% endif %}
              {% if machinist_demo_backend == 'qemu' and not machinist_demo_internet | bool %}
              The machines cannot reach the internet, so only localhost/machinist/busybox:1 can run.
              To turn it on: make demo INTERNET=true, or -e machinist_demo_internet=true
              {% endif %}
              To remove them: make demo-down, or -e machinist_demo_state=absent
          when: not ansible_check_mode

    - name: Take the cluster down
      when: machinist_demo_state == 'absent'
      block:
        - name: Destroy the machines
          ansible.builtin.include_role:
            name: machinist.k8s.teardown
          vars:
            machinist_confirm: demo

        # Teardown leaves one whose machines were lost before, and that would be in the way of the next demo.
        - name: Remove the demo's kubeconfig
          ansible.builtin.file:
            path: "{{ ['.' | realpath, machinist_cluster.kubeconfig] | path_join }}"
            state: absent
