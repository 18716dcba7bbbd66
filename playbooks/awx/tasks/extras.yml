---
- name: Register the schedules
  ansible.builtin.include_tasks: ensure.yml
  vars:
    kind: schedules
    scope:
      unified_job_template: "{{ templates[(__machinist_name ~ ' ' ~ schedule.key) | regex_replace(' workflow$', '')].id }}"
    templates: "{{ __machinist_awx.job_templates | combine(__machinist_awx.workflow_job_templates) }}"
    wanted:
      - name: "{{ __machinist_name }} {{ schedule.key }}"
        rrule: "{{ schedule.value if 'DTSTART' in schedule.value else 'DTSTART:20260101T000000Z RRULE:' ~ schedule.value }}"
  loop: "{{ machinist_awx_schedules | default({}) | dict2items }}"
  loop_control:
    loop_var: schedule

- name: Register the inventory source
  ansible.builtin.include_tasks: ensure.yml
  vars:
    kind: inventory_sources
    scope:
      inventory: "{{ __machinist_awx.inventories[__machinist_inventory].id }}"
    wanted:
      - name: "{{ __machinist_name }}"
        source: scm
        source_project: "{{ __machinist_awx.projects[__machinist_name].id }}"
        source_path: "{{ machinist_awx_inventory_file }}"
        execution_environment: "{{ __machinist_awx.execution_environments[__machinist_name].id }}"
        credential: "{{ named | map(attribute='json.results.0.id') | first | default(none) }}"
        overwrite: true
    named: "{{ __machinist_credentials.results | selectattr('item', 'eq', machinist_awx_inventory_credential | default('')) }}"
  when: machinist_awx_inventory_file | default('') | length > 0

- name: Notify of failures and approvals
  when: machinist_awx_notifications | default([]) | length > 0
  block:
    - name: Register the notifications
      ansible.builtin.include_tasks: ensure.yml
      vars:
        kind: notification_templates
        scope: "{{ __machinist_scope }}"
        wanted: "{{ machinist_awx_notifications }}"

    # The workflow speaks for its own jobs, of which `changes` fails by design.
    - name: Read where they are attached
      ansible.builtin.uri:
        url: "{{ __machinist_api }}/{{ item }}/?page_size=200"
      vars:
        workflow: workflow_job_templates/{{ __machinist_awx.workflow_job_templates[__machinist_name].id }}
        jobs: >-
          {{ machinist_awx_jobs | reject('in', ['plan', 'changes', 'settled', 'apply']) | map('regex_replace', '^', __machinist_name ~ ' ')
             | map('extract', __machinist_awx.job_templates, 'id') | map('string') | map('regex_replace', '^', 'job_templates/') }}
        errors: "{{ [jobs, workflow] | flatten | map('regex_replace', '$', '/notification_templates_error') }}"
      loop: "{{ [errors, workflow ~ '/notification_templates_approvals'] | flatten }}"
      register: __machinist_attached
      no_log: true

    - name: Attach them
      ansible.builtin.uri:
        url: "{{ __machinist_api }}/{{ item.0.item }}/"
        method: POST
        body: {id: "{{ item.1.id }}"}
        status_code: 204
      loop: "{{ __machinist_attached.results | product(__machinist_awx.notification_templates.values()) }}"
      when: item.1.id not in item.0.json.results | map(attribute='id')
      changed_when: true
      no_log: true
