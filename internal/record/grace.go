package record

import (
	"cmp"
	"time"
)

// NoGrace is the GraceSeconds of a class that opts out of the driver's period.
const NoGrace = -1

// GraceEnd returns when the grace period ends, or would end if a delete started it
// now. It is zero if there is none. driverDefault applies to a volume whose class
// set no period.
func (r Record) GraceEnd(now time.Time, driverDefault time.Duration) time.Time {
	period := cmp.Or(time.Duration(r.Spec.GraceSeconds)*time.Second, driverDefault)
	if r.GraceEnds.IsZero() && r.Kind == KindVolume && r.State == Ready && period > 0 {
		return now.Add(period)
	}
	return r.GraceEnds
}

// InGrace reports whether a delete that came now would wait for a grace period.
func (r Record) InGrace(now time.Time, driverDefault time.Duration) bool {
	return r.State == Ready && now.Before(r.GraceEnd(now, driverDefault))
}
