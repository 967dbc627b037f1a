//go:build lab && !slow

package guest

const slow = false
