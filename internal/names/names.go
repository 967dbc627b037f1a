// Package names holds the fixed names by which a cluster knows cleanslate.
package names

const (
	LocalDriver = "local.csi.cleanslate.io"
	NFSDriver   = "nfs.csi.cleanslate.io"
	TopologyKey = "topology.cleanslate.io/node"
	// Prefix starts every label and annotation.
	Prefix = "cleanslate.io/"
)
