package ext4

import "os"

func memoryFile() (*os.File, error) { return nil, supported() }

func (*disk) describe() error { return supported() }

func (*disk) backingFile() *os.File { return nil }

func (*disk) resizeMounted(string, int64) error { return supported() }

func (*disk) isReadOnly() bool { return false }
