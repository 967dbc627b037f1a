// Package kube is what the driver and the plugin both know of Kubernetes: our
// fixed names, how to read a PV, and the objects that we store there. It builds
// on every system, so it must not know pools, volumes or the kernel.
package kube

const (
	LocalDriver = "local.csi.cleanslate.io"
	NFSDriver   = "nfs.csi.cleanslate.io"
	TopologyKey = "topology.cleanslate.io/node"
	// Prefix starts every label and annotation.
	Prefix = "cleanslate.io/"
)

// IsDriver reports whether a CSI driver is one of the two.
func IsDriver(name string) bool { return name == LocalDriver || name == NFSDriver }

// How the driver's pods are found.
const (
	AppLabel       = "app.kubernetes.io/name"
	App            = "cleanslate"
	ComponentLabel = "app.kubernetes.io/component"
	Local          = "local"
	NFSController  = "nfs-controller"
	NFSNode        = "nfs-node"
	// Container is the driver's own, among the sidecars.
	Container = "cleanslate"
)

// What the driver keeps in the cluster.
const (
	PinsConfigMap    = "cleanslate-pins"
	SigningKeySecret = "cleanslate-signing-key"
	SigningKeyField  = "key.pem"
	VolumeKeyField   = "key"
	// PoolLabel marks the ConfigMap by which the cluster remembers a pool.
	PoolLabel = Prefix + "served-pool"
	// VolumeIDAnnotation ties the Secret of a volume key to its volume.
	VolumeIDAnnotation = Prefix + "volume-id"
)

// What is written on PVs.
const (
	// ReclaimLabel opts a PV that the driver did not make in to the recycler.
	ReclaimLabel   = Prefix + "reclaim"
	ReclaimRecycle = "recycle"
	ReclaimDelete  = "delete"
	// RecyclerFinalizer keeps an opted-in PV until its claim's data is scrubbed.
	RecyclerFinalizer = Prefix + "recycler"
	// ProvisionerFinalizer is the sidecar's, which waits for a volume's delete.
	ProvisionerFinalizer = "external-provisioner.volume.kubernetes.io/finalizer"
	// CertificateAnnotation names the certificate of a recycled PV's last tenancy.
	CertificateAnnotation = Prefix + "last-certificate"
	// ClaimAnnotation keeps the labels and annotations of a PV's claim, for a restore.
	ClaimAnnotation = Prefix + "claim-metadata"
	// MoveAnnotation keeps the state of a move on the PV that its claim is moved from.
	MoveAnnotation = Prefix + "move"
	// TouchedAnnotation changes only to make the provisioner look again.
	TouchedAnnotation = Prefix + "touched"
)
