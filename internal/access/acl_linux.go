package access

import (
	"cmp"
	"encoding/binary"
	"errors"
	"io/fs"
	"math"
	"slices"

	"golang.org/x/sys/unix"
)

// The format of aclAttribute is in the kernel's uapi/linux/posix_acl_xattr.h.
const (
	aclVersion    = 2
	aclHeaderSize = 4
	aclEntrySize  = 8
	// undefinedID is the ID of each entry that names no user or group.
	undefinedID = math.MaxUint32

	searchPermission = 0o1
)

// aclTag says whom an entry applies to. The kernel requires entries in this order.
type aclTag uint16

const (
	tagOwner aclTag = 1 << iota
	tagUser
	tagOwningGroup
	tagGroup
	tagMask
	tagOther
)

type aclKey struct {
	Tag aclTag
	ID  uint32
}

var (
	ownerKey       = aclKey{tagOwner, undefinedID}
	owningGroupKey = aclKey{tagOwningGroup, undefinedID}
	maskKey        = aclKey{tagMask, undefinedID}
	otherKey       = aclKey{tagOther, undefinedID}
)

func userKey(uid uint32) aclKey { return aclKey{tagUser, uid} }

// acl is a POSIX access control list: the permission bits of each entry.
type acl map[aclKey]uint16

// aclEntry is the encoding of one entry.
type aclEntry struct {
	Tag         aclTag
	Permissions uint16
	ID          uint32
}

// readACL returns the ACL of path, or the equivalent of mode if path has none. The error is
// [errors.ErrUnsupported] if the filesystem has no ACLs.
func readACL(path string, mode fs.FileMode) (acl, error) {
	const maxAttributeSize = 64 << 10
	data := make([]byte, maxAttributeSize)
	size, err := unix.Getxattr(path, aclAttribute, data)
	if errors.Is(err, unix.ENODATA) {
		return acl{ownerKey: uint16(mode >> 6 & 7), owningGroupKey: uint16(mode >> 3 & 7), otherKey: uint16(mode & 7)}, nil
	}
	if err != nil {
		return nil, err
	}
	entries := make([]aclEntry, (size-aclHeaderSize)/aclEntrySize)
	if _, err := binary.Decode(data[aclHeaderSize:size], binary.LittleEndian, entries); err != nil {
		return nil, err
	}
	list := acl{}
	for _, entry := range entries {
		list[aclKey{entry.Tag, entry.ID}] = entry.Permissions
	}
	return list, nil
}

// write replaces the ACL of path, and with it the permission bits of its mode, in one step.
func (list acl) write(path string) error {
	var entries []aclEntry
	for key, permissions := range list {
		entries = append(entries, aclEntry{key.Tag, permissions, key.ID})
	}
	slices.SortFunc(entries, func(a, b aclEntry) int { return cmp.Or(cmp.Compare(a.Tag, b.Tag), cmp.Compare(a.ID, b.ID)) })
	data, err := binary.Append(binary.LittleEndian.AppendUint32(nil, aclVersion), binary.LittleEndian, entries)
	if err != nil {
		return err
	}
	return unix.Setxattr(path, aclAttribute, data, 0)
}

// allowSearch lets uid search the directory, and gives no other user a permission.
func (list acl) allowSearch(uid uint32) {
	mask, hasMask := list[maskKey]
	if !hasMask {
		mask = list[owningGroupKey]
	}
	if mask&searchPermission == 0 {
		// The wider mask must not enable a permission that the previous mask disabled.
		for key := range list {
			if key.Tag != tagOwner && key.Tag != tagOther && !list.isSearchOnlyUser(key) {
				list[key] &^= searchPermission
			}
		}
	}
	list[maskKey] = mask | searchPermission
	list[userKey(uid)] |= searchPermission
}

func (list acl) isSearchOnlyUser(key aclKey) bool {
	return key.Tag == tagUser && list[key] == searchPermission
}
