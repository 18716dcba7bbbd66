---
- name: Start machines that are off
  machinist.k8s.machine_create:
    names: "{{ machinist_plan.tasks.start }}"
    run_id: "{{ machinist_plan.run_id }}"
  when: machinist_plan.tasks.start | length > 0

- name: Plan again once a control plane answers
  machinist.k8s.cluster_plan:
    begin: true
    wait: true
    inventory: "{{ __machinist_play_may_follow }}"
    confirm: "{{ machinist_confirm }}"
    forget: "{{ machinist_forget }}"
    run_id: "{{ machinist_plan.run_id }}"
  register: machinist_plan
