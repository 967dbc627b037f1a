// Package deploy holds the Helm chart, and the tests that keep it true. The
// plain manifests and the chart's copy of the alert rules are generated.
package deploy

//go:generate go test -run TestGeneratedFilesAreUpToDate -update
