//go:build lab && !slow

package nfs

const (
	fenceRounds     = 2
	sparseImageSize = 128 * mib
)
