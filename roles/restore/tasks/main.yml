---
- name: Refuse what would narrow the run, and be ignored
  ansible.builtin.fail:
    msg: "machinist_pools and machinist_names cannot narrow a restore."
  when: machinist_pools | default([], true) | length > 0 or machinist_names is defined

- name: Restore a cluster
  machinist.k8s.cluster_restore:
    cluster: "{{ machinist_cluster }}"
    credentials: "{{ machinist_credentials }}"
    archive: "{{ machinist_archive }}"
    from_survivor: "{{ machinist_from_survivor }}"
    confirm: "{{ machinist_confirm }}"
    forget: "{{ machinist_forget }}"
  register: machinist_restore
  when: __machinist_leads

- name: Share the outcome
  ansible.builtin.include_role:
    name: machinist.k8s.common
    tasks_from: end
  vars:
    __machinist_result: machinist_restore
  when: not __machinist_leads
