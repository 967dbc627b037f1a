// Package deploy holds the Helm chart, and the tests that keep it true. The
// plain manifests are generated from it.
package deploy

//go:generate go test -run TestGeneratedFilesAreUpToDate -update
