package storagetest_test

import (
	"cmp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/test/wrappertest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage/storagetest"
)

func TestFakeKeepsTheContract(t *testing.T) {
	wrappertest.RequireSameSkips(t, storagetest.TestProvider, wrappertest.TestProvider, func(t *testing.T) storagetest.Harness {
		fake := storagetest.NewFake()
		t.Cleanup(func() { require.Empty(t, fake.Harms(), "the suite must call as the provisioner does") })
		return fakeHarness(t, fake)
	})
}

func fakeHarness(t *testing.T, fake *storagetest.Fake) storagetest.Harness {
	return storagetest.Harness{
		Provider: fake.Provider(), Restart: fake.Provider, Reboot: fake.Reboot,
		Write: func(at state.AttachmentInfo, text string) error {
			return fake.Write(cmp.Or(at.Path, at.Device), []byte(text))
		},
		Read: func(at state.AttachmentInfo) (string, error) {
			data, err := fake.Read(cmp.Or(at.Path, at.Device))
			return string(data), err
		},
		Lose: func(info state.StorageInfo) { require.NoError(t, fake.Lose(info.ProviderID)) },
	}
}
