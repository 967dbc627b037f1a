// Package cluster tests the image and the chart on a real Kubernetes cluster,
// as an operator and a tenant would meet them.
//
//	go test -tags cluster -timeout 1h ./sanity/cluster
//	go test -tags cluster,slow -timeout 4h ./sanity/cluster
//
// The tests share one cluster and one installation. Each begins with newTenant,
// which installs the chart if need be and gives it a namespace. A test that harms
// a node or changes the installation does not run in parallel, and mends what it
// did. Starting a pod is what costs time on emulated nodes, so one pod takes many
// volumes. Package kube tells how to keep a cluster between runs.
package cluster
