// Package operator tests the operator's and the auditor's commands on a pool
// alone, through the real binary and beside a running driver.
package operator
