apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - server.yaml
# The map's name carries a hash of the file, so a change restarts the servers one by one.
configMapGenerator:
  - name: millrace
    files: [server.json]
# Add `newName`, with the registry that you pushed the image to.
images:
  - name: millrace
    newTag: 0.1.0
