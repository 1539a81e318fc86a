apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [migrate.yaml, worker.yaml, scheduler.yaml, serve.yaml]
images:
  - name: streamrec
    newName: registry.invalid/streamrec # where you pushed the image of deploy/Dockerfile
    newTag: 0.1.0
# Its name gets a hash of the content, so a change of settings restarts the pods.
configMapGenerator:
  - name: streamrec-settings
    files: [settings.toml]
