---
apiVersion: v1
kind: Pod
metadata: {name: web, labels: {app: web}}
spec:
  nodeName: trial-cp-0
  automountServiceAccountToken: false
  containers:
    - name: web
      image: localhost/machinist/busybox:1
      command: [sh, -c, "cd /dev/shm && echo hello > index.html && exec httpd -f -p 8080"]
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  selector: {app: web}
  ports: [{port: 80, targetPort: 8080}]
---
apiVersion: v1
kind: Pod
metadata: {name: client}
spec:
  nodeSelector: {tier: web}
  restartPolicy: Never
  automountServiceAccountToken: false
  containers:
    - name: client
      image: localhost/machinist/busybox:1
      command: [sh, -c, "until wget -T 20 -qO- http://web.default.svc.cluster.local 2>/dev/null; do sleep 5; done"]
