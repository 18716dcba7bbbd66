---
- name: Refuse what would narrow the run, and be ignored
  ansible.builtin.fail:
    msg: "machinist_pools and machinist_names cannot narrow a release."
  when: machinist_pools | default([], true) | length > 0 or machinist_names is defined

- name: Give an adopted cluster up
  machinist.k8s.cluster_adopt:
    cluster: "{{ machinist_cluster }}"
    credentials: "{{ machinist_credentials }}"
    state: released
    confirm: "{{ machinist_confirm }}"
  register: machinist_release
  when: __machinist_leads

- name: Share the outcome
  ansible.builtin.include_role:
    name: machinist.k8s.common
    tasks_from: end
  vars:
    __machinist_result: machinist_release
  when: not __machinist_leads
