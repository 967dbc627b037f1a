package scrub

// Caveat is a stable code for something that makes an overwrite only logical,
// or that leaves data behind.
type Caveat string

// The codes are stored in records and certificates.
const (
	NetworkFilesystem Caveat = "network-filesystem"
	CopyOnWrite       Caveat = "copy-on-write"
	Overlay           Caveat = "overlay"
	SharedExtents     Caveat = "shared-extents"
	HiddenExtents     Caveat = "hidden-extents"
	DataJournal       Caveat = "data-journal"
	InlineData        Caveat = "inline-data"
	MemoryFilesystem  Caveat = "memory-filesystem"
	UnknownFilesystem Caveat = "unknown-filesystem"
	CachedReadBack    Caveat = "cached-read-back"
	ServerSnapshots   Caveat = "server-snapshots"
)

// Explain gives a sentence for a certificate.
func (c Caveat) Explain() string {
	switch c {
	case NetworkFilesystem:
		return "The data was on a network filesystem: the server may keep old copies, and may have answered the read-back from its cache."
	case CopyOnWrite:
		return "The filesystem writes changes to new blocks, so the old blocks may remain until it reuses them."
	case Overlay:
		return "The data was on an overlay filesystem, whose layers may keep old copies."
	case SharedExtents:
		return "Some blocks were shared with another file or a snapshot, which may keep their old content."
	case HiddenExtents:
		return "A sparse file had more blocks than the filesystem would locate. They read as zeros, and were not overwritten."
	case DataJournal:
		return "The filesystem journals file data, so its journal may keep old copies."
	case InlineData:
		return "The filesystem keeps small files inside its metadata, so its journal may keep old copies of them."
	case MemoryFilesystem:
		return "The data was on a filesystem in memory, so swap space may keep old copies."
	case UnknownFilesystem:
		return "The filesystem is not known to overwrite in place, so it may keep old copies."
	case CachedReadBack:
		return "Direct I/O was not available, so the read-back may have come from this machine's cache."
	case ServerSnapshots:
		return "The server showed read-only snapshots of the data. They were not touched, and remain."
	}
	return "Old copies may remain (" + string(c) + ")."
}
