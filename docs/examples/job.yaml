# One pod for each node. Set the image, which must hold dstui, and a ReadWriteMany claim.
apiVersion: v1
kind: Service
metadata: {name: train}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {job-name: train}
---
apiVersion: batch/v1
kind: Job
metadata: {name: train}
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 0
  template:
    spec:
      subdomain: train
      restartPolicy: Never
      terminationGracePeriodSeconds: 60
      containers:
        - name: train
          image: IMAGE
          command: [sh, -c]
          args:
            - >-
              exec dstui --run-dir /data/run --
              torchrun --nnodes 2 --nproc_per_node 8 --node_rank "$JOB_COMPLETION_INDEX"
              --master_addr train-0.train --master_port 29500 train.py
          resources:
            limits: {nvidia.com/gpu: 8}
          securityContext:
            capabilities: {add: [SYS_PTRACE]} # for the stacks of a hang
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - {name: data, persistentVolumeClaim: {claimName: CLAIM}}
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: 16Gi}}
