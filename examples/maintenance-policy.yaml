# Limits all maintenance together: upgrades, satellite restarts, retirements and NodeMaintenances.
apiVersion: nodeyard.dev/v1alpha1
kind: MaintenancePolicy
metadata:
  name: default
spec:
  # Nodes that are NotReady or cordoned for any other reason count too.
  maxUnavailable: 25%
  # Work that waits this long for one reason is Stalled.
  stalledAfter: 30m
  # To begin work only on weekend nights:
  # windows:
  #   - {days: [Sat, Sun], start: "22:00", duration: 6h, timeZone: Europe/Berlin}
