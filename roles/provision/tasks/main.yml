---
- name: Provision
  module_defaults:
    group/machinist.k8s.cluster:
      cluster: "{{ machinist_cluster }}"
      credentials: "{{ machinist_credentials }}"
  block:
    - name: Plan
      machinist.k8s.cluster_plan:
        begin: true
        inventory: "{{ __machinist_play_may_follow }}"
        confirm: "{{ machinist_confirm }}"
        forget: "{{ machinist_forget }}"
      register: machinist_plan
      changed_when: ansible_check_mode and (machinist_plan.steps | default([]) | length > 0 or machinist_plan.tasks.kubeconfig | default(false))

    - name: Wake the cluster, so that the rest can be planned
      ansible.builtin.include_tasks: wake.yml
      when: machinist_plan.partial and not ansible_check_mode

    - name: Show the plan
      ansible.builtin.debug:
        msg: >-
          {{ machinist_plan.table + ['Digest: ' ~ machinist_plan.digest]
          + machinist_plan.needs_confirmation | map('regex_replace', '^', 'Needs machinist_confirm: it ') }}
      when: machinist_plan.steps | length > 0

    - name: Carry out the plan
      ansible.builtin.include_tasks: apply.yml
      when: machinist_plan.steps | length > 0 and not ansible_check_mode

    - name: Write the kubeconfig
      machinist.k8s.cluster_kubeconfig: {}
      when: machinist_plan.tasks.kubeconfig and not ansible_check_mode

    - name: List the machines as they are now
      machinist.k8s.machine_inventory: {}
      register: __machinist_listed
      when: __machinist_adds_hosts and machinist_plan.inventory is none

    - name: Add the machines to the inventory
      machinist.k8s.add_machines:
        hosts: "{{ (machinist_plan.inventory or __machinist_listed).hosts }}"
      when: __machinist_adds_hosts
