---
- name: Remove what stands in the way
  machinist.k8s.node_remove:
    names: "{{ machinist_plan.tasks.remove_first }}"
    only_surplus: true
    forget: "{{ machinist_forget }}"
    confirm: "{{ __machinist_approval }}"
    run_id: "{{ machinist_plan.run_id }}"
  when: machinist_plan.tasks.remove_first | length > 0

- name: Upgrade, resize and replace machines
  machinist.k8s.node_upgrade:
    confirm: "{{ __machinist_approval }}"
    run_id: "{{ machinist_plan.run_id }}"
  when: machinist_plan.tasks.upgrade

- name: Create machines, where none becomes a node
  machinist.k8s.machine_create:
    names: "{{ machinist_plan.tasks.create }}"
    run_id: "{{ machinist_plan.run_id }}"
  when: machinist_plan.tasks.create | length > 0 and not machinist_plan.tasks.bootstrap

- name: Create machines and make them nodes
  machinist.k8s.node_bootstrap:
    create: "{{ machinist_plan.tasks.create }}"
    run_id: "{{ machinist_plan.run_id }}"
    end_run: "{{ __machinist_ends_with_bootstrap }}"
  when: machinist_plan.tasks.bootstrap
  register: machinist_bootstrap

- name: Create machines that join from their user data
  machinist.k8s.machine_create:
    names: "{{ machinist_plan.tasks.create_later }}"
    wait: false
    run_id: "{{ machinist_plan.run_id }}"
  when: machinist_plan.tasks.create_later | length > 0

- name: Wait for them to join
  machinist.k8s.node_bootstrap:
    names: "{{ machinist_plan.tasks.create_later }}"
    run_id: "{{ machinist_plan.run_id }}"
  when: machinist_plan.tasks.create_later | length > 0

- name: Remove surplus machines
  machinist.k8s.node_remove:
    names: "{{ machinist_plan.tasks.remove }}"
    only_surplus: true
    confirm: "{{ __machinist_approval }}"
    run_id: "{{ machinist_plan.run_id }}"
  when: machinist_plan.tasks.remove | length > 0

- name: Release the cluster's Lease
  machinist.k8s.cluster_lease:
    run_id: "{{ machinist_plan.run_id }}"
  changed_when: false
  when: not __machinist_ends_with_bootstrap

- name: Show the time that each machine took
  ansible.builtin.debug:
    msg: "{{ machinist_bootstrap.table }}"
  when: machinist_bootstrap.table | default([]) | length > 0
