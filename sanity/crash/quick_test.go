//go:build !slow

package crash

// stride is the distance between the steps that are tried.
const stride = 11
