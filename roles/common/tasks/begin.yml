---
- name: Tell the clusters apart
  ansible.builtin.set_fact:
    __machinist_key: "{{ machinist_cluster | string | hash('sha256') }}"

# Of equal keys a mapping keeps the last.
- name: Let the first host of each cluster act for it  # noqa: run-once[task]
  ansible.builtin.set_fact:
    __machinist_leaders: "{{ dict(backwards | map('extract', hostvars, '__machinist_key') | zip(backwards)) }}"
  vars:
    backwards: "{{ ansible_play_batch | reverse }}"
  run_once: true

- name: Require a mapping of points to files
  ansible.builtin.assert:
    that: __machinist_points is mapping and __machinist_points.values() | reject('string') | length == 0
    fail_msg: "machinist_tasks: must map points to files of tasks, as in {before_drain: leave.yml}."
    quiet: true

- name: Find your files of tasks
  ansible.builtin.set_fact:
    __machinist_files: "{{ __machinist_files | default({}) | combine({__machinist_file.key: found}) }}"
  vars:
    path: "{{ __machinist_file.value | expanduser }}"
    places: "{{ [[playbook_dir, path] | path_join, ['.' | realpath, path] | path_join] | unique }}"
    found: >-
      {{ places | select('file') | first
         | default(undef('machinist_tasks.' ~ __machinist_file.key ~ ': there is no file ' ~ places | join(' or '))) }}
  loop: "{{ __machinist_points | dict2items }}"
  loop_control:
    loop_var: __machinist_file
    label: "{{ __machinist_file.key }}"
