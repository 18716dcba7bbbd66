---
# An approval copies its template's description when the workflow reaches it. That is all an approver is shown or sent.
- name: Talk to AWX
  vars:
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
    host: "{{ lookup('ansible.builtin.env', 'CONTROLLER_HOST') | trim | regex_replace('^(?!https?://)', 'https://') }}"
    api: "{{ host.rstrip('/') }}/{{ (machinist_awx_api_path | default('api/v2')).strip('/') }}"
    lines: "{{ machinist_plan.summary }}"
  module_defaults:
    ansible.builtin.uri:
      headers:
        Authorization: Bearer {{ lookup('ansible.builtin.env', 'CONTROLLER_OAUTH_TOKEN') | trim }}
      body_format: json
      validate_certs: "{{ lookup('ansible.builtin.env', 'CONTROLLER_VERIFY_SSL') | lower != 'false' }}"
      follow_redirects: none
  block:
    - name: Find the approval
      ansible.builtin.uri:
        url: "{{ api }}/workflow_jobs/{{ awx_workflow_job_id | int }}/workflow_nodes/?identifier=approve"
      register: __machinist_approval
      no_log: true

    - name: Write the plan into it
      ansible.builtin.uri:
        url: "{{ api }}/workflow_approval_templates/{{ item.unified_job_template }}/"
        method: PATCH
        body:
          description: "{{ (lines if lines | length <= 200 else lines[:150] + ['(the plan job has the rest)'] + lines[-49:]) | join(newline) }}"
      vars:
        newline: "\n"
      loop: "{{ __machinist_approval.json.results }}"
      no_log: true
  rescue:
    # The approval may still show an earlier plan.
    - name: Say what went wrong
      ansible.builtin.fail:
        msg: >-
          The plan could not be put before the approver:
          {{ (ansible_failed_result.results | default([ansible_failed_result]) | first).msg | default('') }}.
          The job's AWX credential needs a token that may change the workflow.
