//go:build !slow

package local

const manyFiles = 2000
