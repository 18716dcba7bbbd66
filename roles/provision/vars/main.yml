---
# Each task changes the plan and so its digest. cluster_plan has checked the approval, which the name carries on.
__machinist_approval: "{{ machinist_plan.name if machinist_plan.needs_confirmation | length > 0 else '' }}"
