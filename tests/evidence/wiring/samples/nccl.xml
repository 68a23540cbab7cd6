<!-- Two GPUs of a switched board, as a job sees them. -->
<system version="1">
  <cpu numaid="0" affinity="00000000,0000000f" arch="x86_64">
    <pci busid="0000:21:00.0" class="0x060400" vendor="0x1000" device="0xc030" link_speed="32.0 GT/s PCIe" link_width="16">
      <pci busid="0000:23:00.0" class="0x030200" vendor="0x10de" device="0x2330" link_speed="32.0 GT/s PCIe" link_width="16">
        <gpu dev="5" sm="90" rank="1" gdr="1">
          <nvlink target="0000:05:00.0" count="8" tclass="0x068000"/>
          <nvlink target="0000:06:00.0" count="10" tclass="0x068000"/>
        </gpu>
      </pci>
      <pci busid="0000:24:00.0" class="0x020700" vendor="0x15b3" device="0x1021" link_speed="16.0 GT/s PCIe" link_width="8">
        <nic>
          <net name="mlx5_3+mlx5_4" dev="0" speed="400000" port="1"/>
        </nic>
      </pci>
    </pci>
  </cpu>
  <cpu numaid="1" affinity="00000001,000000f0" arch="x86_64">
    <pci busid="0000:a3:00.0" class="0x030200" vendor="0x10de" device="0x2330" link_speed="" link_width="0">
      <gpu dev="2" sm="90" rank="0" gdr="1">
        <nvlink target="fffffff:ff:ff.0" count="18" tclass="0x068000"/>
      </gpu>
    </pci>
    <nic>
      <net name="eth0" dev="1" speed="10000" port="0"/>
    </nic>
  </cpu>
</system>
