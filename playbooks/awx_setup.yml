---
# See docs/awx.md. Tasks that carry the token are no_log, so the rescue says what AWX answered.
- name: Register the project, credential types, job templates and workflow in AWX
  hosts: localhost
  connection: local
  gather_facts: false
  vars_files:
    - awx/vars/credential_types.yml
    - awx/vars/templates.yml
  vars:
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
    __machinist_host: "{{ lookup('ansible.builtin.env', 'CONTROLLER_HOST') | trim | regex_replace('^(?!https?://|$)', 'https://') }}"
    __machinist_token: "{{ lookup('ansible.builtin.env', 'CONTROLLER_OAUTH_TOKEN') | trim }}"
    __machinist_api: "{{ __machinist_host.rstrip('/') }}/{{ (machinist_awx_api_path | default('api/v2')).strip('/') }}"
    __machinist_name: "{{ machinist_awx_name | default('machinist') }}"
    __machinist_inventory: "{{ machinist_awx_inventory | default(__machinist_name) }}"
    __machinist_organization: "{{ machinist_awx_organization | default('Default') }}"
    __machinist_scope:
      organization: "{{ __machinist_organizations.json.results.0.id }}"
    __machinist_nodes: "{{ __machinist_awx.workflow_job_template_nodes }}"
  tasks:
    - name: Require the settings
      ansible.builtin.assert:
        that:
          - __machinist_host | length > 0 and __machinist_token | length > 0
          - machinist_awx_scm_url is defined and machinist_awx_image is defined
          - machinist_awx_credentials | default([]) is not string
          - "',' not in __machinist_name ~ __machinist_inventory"
          - machinist_awx_schedules | default({}) | reject('in', machinist_awx_scheduled) | length == 0
          - not ansible_check_mode
        fail_msg: >-
          Export CONTROLLER_HOST and CONTROLLER_OAUTH_TOKEN, and set machinist_awx_scm_url and machinist_awx_image.
          machinist_awx_credentials is a list, names have no commas, and there is no check mode.
          machinist_awx_schedules are for {{ machinist_awx_scheduled | join(', ') }}.
        quiet: true

    - name: Talk to AWX
      module_defaults:
        ansible.builtin.uri:
          headers:
            Authorization: Bearer {{ __machinist_token }}
          body_format: json
          ca_path: "{{ machinist_awx_ca_file | default(omit) }}"
          follow_redirects: none
      block:
        - name: Register the project and what its jobs need
          ansible.builtin.import_tasks: awx/tasks/project.yml

        - name: Register the templates
          ansible.builtin.import_tasks: awx/tasks/templates.yml

        - name: Connect the workflow
          ansible.builtin.import_tasks: awx/tasks/workflow.yml

        - name: Register schedules, notifications and the inventory source
          ansible.builtin.import_tasks: awx/tasks/extras.yml
      rescue:
        - name: Say what went wrong
          ansible.builtin.fail:
            msg: "{{ [failure.url | default(''), failure.msg | default(''), failure.json | default('') | string] | select | join(' ') }}"
          vars:
            failure: "{{ ansible_failed_result.results | default([]) | select('failed') | first | default(ansible_failed_result) }}"
