//go:build lab && !slow

package power

const cuts = 2
