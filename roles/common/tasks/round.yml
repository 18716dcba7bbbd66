---
- name: Pass one point
  when: __machinist_run.paused | length > 0
  vars:
    machinist_point: "{{ __machinist_run.paused[0].point }}"
    machinist_machines: "{{ __machinist_run.paused | selectattr('point', 'eq', machinist_point) }}"
  block:
    - name: Add the machines at hand to the inventory
      machinist.k8s.add_machines:
        hosts: "{{ __machinist_run.paused_hosts | default([]) }}"

    - name: Run your tasks
      ansible.builtin.include_tasks: "{{ __machinist_files[machinist_point] }}"

    - name: Go on with the plan
      machinist.k8s.cluster_resume:
        cluster: "{{ machinist_cluster }}"
        credentials: "{{ machinist_credentials }}"
        resume: "{{ __machinist_run.resume }}"
        passed: "{{ machinist_machines | map(attribute='id') }}"
      register: __machinist_resumed
      when: __machinist_run.resume is not none

    - name: Note how far it has got
      ansible.builtin.set_fact:
        __machinist_run: "{{ {'paused': [], 'resume': none} if __machinist_resumed is skipped else __machinist_resumed }}"
