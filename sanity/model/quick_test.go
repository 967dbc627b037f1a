//go:build !slow

package model

const cases = 2
