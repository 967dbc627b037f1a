//go:build slow

package model

const cases, drivers, stepsPerDriver = 10, 10, 1000
