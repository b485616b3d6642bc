//! Patches for Kubernetes objects, as kustomize applies them.
