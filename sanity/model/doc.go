// Package model sends the real driver random calls, some at once, some twice
// and some into I/O faults and crashes, and holds its answers and its pool
// against a small model.
//
// With the build tag slow it takes 100,000 steps. -rapid.seed picks other ones.
package model
