//go:build slow

package local

const manyFiles = 1_000_000
