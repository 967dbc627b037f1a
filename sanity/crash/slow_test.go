//go:build slow

package crash

const stride = 1
