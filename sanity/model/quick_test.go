//go:build !slow

package model

const cases, drivers, stepsPerDriver = 1, 4, 500
