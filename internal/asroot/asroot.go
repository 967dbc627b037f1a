// Package asroot gets at the host's own files from a goroutine that acts as a
// pool's user. That identity belongs to one locked thread, so any other
// goroutine has the process's own.
package asroot

// Do runs f with the process's own identity, and waits for it.
func Do(f func() error) error {
	done := make(chan error)
	go func() { done <- f() }()
	return <-done
}

// Get is Do for a function with a result.
func Get[T any](f func() (T, error)) (result T, err error) {
	err = Do(func() error {
		result, err = f()
		return err
	})
	return result, err
}
