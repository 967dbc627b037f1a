//go:build slow

package model

const cases = 100
