<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" os_index="0" cpuset="0x000000ff" complete_cpuset="0x000000ff" nodeset="0x00000007" gp_index="1">
    <info name="DMIProductName" value="Bench 2U"/>
    <info name="DMISysVendor" value="Example"/>
    <info name="HostName" value="gpu042"/>
    <object type="Package" os_index="0" cpuset="0x0000000f" nodeset="0x00000005" gp_index="2">
      <object type="NUMANode" os_index="0" cpuset="0x0000000f" nodeset="0x00000001" gp_index="3" local_memory="68719476736"/>
      <object type="NUMANode" os_index="2" cpuset="0x0000000f" nodeset="0x00000004" gp_index="4" local_memory="1073741824"/>
      <object type="Bridge" gp_index="10" bridge_type="0-1" depth="0" bridge_pci="0000:[20-23]">
        <object type="Bridge" gp_index="11" bridge_type="1-1" depth="1" bridge_pci="0000:[21-21]" pci_busid="0000:20:01.0" pci_type="0604 [8086:347a] [0000:0000] 04">
          <object type="PCIDev" gp_index="12" pci_busid="0000:21:00.0" pci_type="0302 [10de:20b5] [10de:1533] a1" pci_link_speed="4.000000">
            <info name="PCISlot" value="3"/>
            <object type="OSDev" gp_index="13" name="cuda0" osdev_type="5"/>
            <object type="OSDev" gp_index="14" name="nvml1" osdev_type="1">
              <info name="GPUModel" value="NVIDIA A100 80GB PCIe"/>
              <info name="NVIDIASerial" value="1650000000001"/>
            </object>
          </object>
        </object>
        <object type="Bridge" gp_index="15" bridge_type="1-1" depth="1" bridge_pci="0000:[22-22]" pci_busid="0000:20:02.0" pci_type="0604 [8086:347b] [0000:0000] 04">
          <object type="PCIDev" gp_index="16" pci_busid="0000:22:00.0" pci_type="0207 [15b3:101b] [15b3:0007] 00">
            <object type="OSDev" gp_index="17" name="ib0" osdev_type="2"/>
            <object type="OSDev" gp_index="18" name="mlx5_2" osdev_type="3"/>
          </object>
        </object>
      </object>
    </object>
    <object type="Package" os_index="1" cpuset="0x000000f0" nodeset="0x00000002" gp_index="20">
      <object type="NUMANode" os_index="1" cpuset="0x000000f0" nodeset="0x00000002" gp_index="21" local_memory="68719476736"/>
      <object type="Bridge" gp_index="22" bridge_type="0-1" depth="0" bridge_pci="0000:[a0-a2]">
        <object type="Bridge" gp_index="23" bridge_type="1-1" depth="1" bridge_pci="0000:[a1-a1]" pci_busid="0000:a0:01.0" pci_type="0604 [8086:347a] [0000:0000] 04">
          <object type="PCIDev" gp_index="24" pci_busid="0000:a1:00.0" pci_type="0302 [10de:20b5] [10de:1533] a1">
            <object type="OSDev" gp_index="25" name="nvml0" osdev_type="1">
              <info name="GPUModel" value="NVIDIA A100 80GB PCIe"/>
            </object>
          </object>
        </object>
        <object type="Bridge" gp_index="26" bridge_type="1-1" depth="1" bridge_pci="0000:[a2-a2]" pci_busid="0000:a0:02.0" pci_type="0604 [8086:347b] [0000:0000] 04">
          <object type="PCIDev" gp_index="27" pci_busid="0000:a2:00.0" pci_type="0108 [144d:a80a] [144d:a813] 00">
            <object type="OSDev" gp_index="28" name="nvme3n1" osdev_type="0">
              <info name="SerialNumber" value="S0001"/>
            </object>
          </object>
        </object>
      </object>
    </object>
  </object>
  <distances2 type="OSDev" nbobjs="2" kind="9" name="NVLinkBandwidth" indexing="gp">
    <indexes length="6">25 14 </indexes>
    <u64values length="30">1000000 300000 300000 1000000 </u64values>
  </distances2>
</topology>
