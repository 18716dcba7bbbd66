---
# A survey's answers are text, and outrank every other variable even when empty. So they have names of their own.
- name: Require the project's file
  ansible.builtin.fail:
    msg: The project has no file {{ machinist_declaration_file }}. See machinist_awx_declaration.
  when: machinist_declaration_file | default('', true) is regex('\S') and machinist_declaration_file is not file

- name: Take the declaration from the project
  ansible.builtin.include_vars: "{{ ['.' | realpath, machinist_declaration_file] | path_join }}"
  when: machinist_declaration_file | default('', true) is regex('\S')
  no_log: true

- name: Take the declaration from the survey
  ansible.builtin.set_fact:
    machinist_cluster: "{{ machinist_declaration }}"
  when: machinist_declaration | default('', true) is regex('\S')
  no_log: true

- name: Require one declaration
  ansible.builtin.assert:
    that:
      - machinist_cluster is defined
      - machinist_declaration | default('', true) is not regex('\S') or machinist_cluster == machinist_declaration
    fail_msg: >-
      Answer the survey with a declaration, or set machinist_cluster in the inventory or in the project's file.
      As an extra variable, machinist_cluster does not go together with an answer.
    quiet: true

- name: Take the names from the survey
  ansible.builtin.set_fact:
    machinist_names: "{{ (machinist_machine_names | string).replace(',', ' ').split() }}"
  when: machinist_machine_names | default('', true) | string is regex('\S')

- name: Take the other answers
  ansible.builtin.set_fact:
    machinist_forget: "{{ (machinist_forget_names | default('', true) | string).replace(',', ' ').split() or machinist_forget | default([]) }}"
    machinist_pools: "{{ (machinist_pool_names | default('', true) | string).replace(',', ' ').split() or machinist_pools | default([]) }}"
    machinist_check_timeout: "{{ machinist_wait_seconds | default('') | string | trim or machinist_check_timeout | default(0) }}"
