<?xml version="1.0" ?>
<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">
<nvidia_smi_log>
	<driver_version>575.57.08</driver_version>
	<cuda_version>12.9</cuda_version>
	<attached_gpus>2</attached_gpus>
	<gpu id="00000000:1A:00.0">
		<product_name>NVIDIA H100 80GB HBM3</product_name>
		<product_brand>NVIDIA</product_brand>
		<product_architecture>Hopper</product_architecture>
		<persistence_mode>Enabled</persistence_mode>
		<mig_mode>
			<current_mig>Disabled</current_mig>
			<pending_mig>Enabled</pending_mig>
		</mig_mode>
		<accounting_mode>Disabled</accounting_mode>
		<serial>1654321000000</serial>
		<uuid>GPU-5e1f00a0-7c2d-4b8e-9a31-0c6d2f4e8b10</uuid>
		<minor_number>2</minor_number>
		<vbios_version>96.00.99.00.01</vbios_version>
		<gpu_recovery_action>None</gpu_recovery_action>
		<pci>
			<pci_device_id>233010DE</pci_device_id>
			<pci_bus_id>00000000:1A:00.0</pci_bus_id>
			<pci_gpu_link_info>
				<pcie_gen>
					<max_link_gen>5</max_link_gen>
					<current_link_gen>5</current_link_gen>
				</pcie_gen>
				<link_widths>
					<max_link_width>16x</max_link_width>
					<current_link_width>16x</current_link_width>
				</link_widths>
			</pci_gpu_link_info>
			<replay_counter>12</replay_counter>
		</pci>
		<fan_speed>N/A</fan_speed>
		<performance_state>P0</performance_state>
		<clocks_event_reasons>
			<clocks_event_reason_gpu_idle>Not Active</clocks_event_reason_gpu_idle>
			<clocks_event_reason_sw_power_cap>Active</clocks_event_reason_sw_power_cap>
			<clocks_event_reason_hw_slowdown>Not Active</clocks_event_reason_hw_slowdown>
			<clocks_event_reason_hw_thermal_slowdown>Not Active</clocks_event_reason_hw_thermal_slowdown>
			<clocks_event_reason_hw_power_brake_slowdown>Not Active</clocks_event_reason_hw_power_brake_slowdown>
			<clocks_event_reason_sw_thermal_slowdown>Not Active</clocks_event_reason_sw_thermal_slowdown>
		</clocks_event_reasons>
		<clocks_event_reasons_counters>
			<clocks_event_reasons_counters_hw_therm_slowdown>5200 us</clocks_event_reasons_counters_hw_therm_slowdown>
		</clocks_event_reasons_counters>
		<fb_memory_usage>
			<total>81559 MiB</total>
			<used>60210 MiB</used>
		</fb_memory_usage>
		<bar1_memory_usage>
			<total>131072 MiB</total>
			<used>3 MiB</used>
		</bar1_memory_usage>
		<utilization>
			<gpu_util>99 %</gpu_util>
			<memory_util>41 %</memory_util>
		</utilization>
		<ecc_mode>
			<current_ecc>Enabled</current_ecc>
			<pending_ecc>Enabled</pending_ecc>
		</ecc_mode>
		<ecc_errors>
			<volatile>
				<sram_correctable>0</sram_correctable>
				<sram_uncorrectable_parity>0</sram_uncorrectable_parity>
				<sram_uncorrectable_secded>0</sram_uncorrectable_secded>
				<dram_correctable>14</dram_correctable>
				<dram_uncorrectable>0</dram_uncorrectable>
			</volatile>
			<aggregate>
				<sram_correctable>0</sram_correctable>
				<sram_uncorrectable_parity>0</sram_uncorrectable_parity>
				<sram_uncorrectable_secded>0</sram_uncorrectable_secded>
				<dram_correctable>230</dram_correctable>
				<dram_uncorrectable>0</dram_uncorrectable>
				<sram_threshold_exceeded>No</sram_threshold_exceeded>
			</aggregate>
			<channel_repair_pending>No</channel_repair_pending>
			<tpc_repair_pending>No</tpc_repair_pending>
		</ecc_errors>
		<retired_pages>N/A</retired_pages>
		<remapped_rows>
			<remapped_row_corr>1</remapped_row_corr>
			<remapped_row_unc>0</remapped_row_unc>
			<remapped_row_pending>No</remapped_row_pending>
			<remapped_row_failure>No</remapped_row_failure>
		</remapped_rows>
		<temperature>
			<gpu_temp>58 C</gpu_temp>
			<gpu_temp_tlimit>29 C</gpu_temp_tlimit>
			<gpu_temp_slow_tlimit_threshold>-2 C</gpu_temp_slow_tlimit_threshold>
			<gpu_temp_max_gpu_tlimit_threshold>0 C</gpu_temp_max_gpu_tlimit_threshold>
			<memory_temp>66 C</memory_temp>
		</temperature>
		<gpu_power_readings>
			<average_power_draw>688.41 W</average_power_draw>
			<current_power_limit>700.00 W</current_power_limit>
			<default_power_limit>700.00 W</default_power_limit>
		</gpu_power_readings>
		<module_power_readings>
			<current_power_limit>N/A</current_power_limit>
		</module_power_readings>
		<clocks>
			<sm_clock>1755 MHz</sm_clock>
			<mem_clock>2619 MHz</mem_clock>
		</clocks>
		<max_clocks>
			<sm_clock>1980 MHz</sm_clock>
		</max_clocks>
		<fabric>
			<state>Completed</state>
			<status>Success</status>
			<cliqueId>7</cliqueId>
			<health>
				<bandwidth>Full</bandwidth>
				<route_unhealthy>False</route_unhealthy>
			</health>
		</fabric>
		<processes>
			<process_info>
				<pid>9100</pid>
				<process_name>python</process_name>
				<used_memory>60200 MiB</used_memory>
			</process_info>
		</processes>
	</gpu>
	<gpu id="00000000:DB:00.0">
		<product_name>NVIDIA H100 80GB HBM3</product_name>
		<product_brand>NVIDIA</product_brand>
		<product_architecture>Hopper</product_architecture>
		<persistence_mode>Enabled</persistence_mode>
		<mig_mode>
			<current_mig>Disabled</current_mig>
			<pending_mig>Enabled</pending_mig>
		</mig_mode>
		<accounting_mode>Disabled</accounting_mode>
		<serial>1654321000001</serial>
		<uuid>GPU-5e1f00a1-7c2d-4b8e-9a31-0c6d2f4e8b11</uuid>
		<minor_number>3</minor_number>
		<vbios_version>96.00.99.00.01</vbios_version>
		<gpu_recovery_action>None</gpu_recovery_action>
		<pci>
			<pci_device_id>233010DE</pci_device_id>
			<pci_bus_id>00000000:DB:00.0</pci_bus_id>
			<pci_gpu_link_info>
				<pcie_gen>
					<max_link_gen>5</max_link_gen>
					<current_link_gen>5</current_link_gen>
				</pcie_gen>
				<link_widths>
					<max_link_width>16x</max_link_width>
					<current_link_width>16x</current_link_width>
				</link_widths>
			</pci_gpu_link_info>
			<replay_counter>12</replay_counter>
		</pci>
		<fan_speed>N/A</fan_speed>
		<performance_state>P0</performance_state>
		<clocks_event_reasons>
			<clocks_event_reason_gpu_idle>Not Active</clocks_event_reason_gpu_idle>
			<clocks_event_reason_sw_power_cap>Active</clocks_event_reason_sw_power_cap>
			<clocks_event_reason_hw_slowdown>Not Active</clocks_event_reason_hw_slowdown>
			<clocks_event_reason_hw_thermal_slowdown>Not Active</clocks_event_reason_hw_thermal_slowdown>
			<clocks_event_reason_hw_power_brake_slowdown>Not Active</clocks_event_reason_hw_power_brake_slowdown>
			<clocks_event_reason_sw_thermal_slowdown>Not Active</clocks_event_reason_sw_thermal_slowdown>
		</clocks_event_reasons>
		<clocks_event_reasons_counters>
			<clocks_event_reasons_counters_hw_therm_slowdown>5200 us</clocks_event_reasons_counters_hw_therm_slowdown>
		</clocks_event_reasons_counters>
		<fb_memory_usage>
			<total>81559 MiB</total>
			<used>60210 MiB</used>
		</fb_memory_usage>
		<bar1_memory_usage>
			<total>131072 MiB</total>
			<used>3 MiB</used>
		</bar1_memory_usage>
		<utilization>
			<gpu_util>99 %</gpu_util>
			<memory_util>41 %</memory_util>
		</utilization>
		<ecc_mode>
			<current_ecc>Enabled</current_ecc>
			<pending_ecc>Enabled</pending_ecc>
		</ecc_mode>
		<ecc_errors>
			<volatile>
				<sram_correctable>0</sram_correctable>
				<sram_uncorrectable_parity>0</sram_uncorrectable_parity>
				<sram_uncorrectable_secded>0</sram_uncorrectable_secded>
				<dram_correctable>14</dram_correctable>
				<dram_uncorrectable>0</dram_uncorrectable>
			</volatile>
			<aggregate>
				<sram_correctable>0</sram_correctable>
				<sram_uncorrectable_parity>0</sram_uncorrectable_parity>
				<sram_uncorrectable_secded>0</sram_uncorrectable_secded>
				<dram_correctable>230</dram_correctable>
				<dram_uncorrectable>0</dram_uncorrectable>
				<sram_threshold_exceeded>No</sram_threshold_exceeded>
			</aggregate>
			<channel_repair_pending>No</channel_repair_pending>
			<tpc_repair_pending>No</tpc_repair_pending>
		</ecc_errors>
		<retired_pages>N/A</retired_pages>
		<remapped_rows>
			<remapped_row_corr>1</remapped_row_corr>
			<remapped_row_unc>0</remapped_row_unc>
			<remapped_row_pending>No</remapped_row_pending>
			<remapped_row_failure>No</remapped_row_failure>
		</remapped_rows>
		<temperature>
			<gpu_temp>58 C</gpu_temp>
			<gpu_temp_tlimit>29 C</gpu_temp_tlimit>
			<gpu_temp_slow_tlimit_threshold>-2 C</gpu_temp_slow_tlimit_threshold>
			<gpu_temp_max_gpu_tlimit_threshold>0 C</gpu_temp_max_gpu_tlimit_threshold>
			<memory_temp>66 C</memory_temp>
		</temperature>
		<gpu_power_readings>
			<average_power_draw>688.41 W</average_power_draw>
			<current_power_limit>700.00 W</current_power_limit>
			<default_power_limit>700.00 W</default_power_limit>
		</gpu_power_readings>
		<module_power_readings>
			<current_power_limit>N/A</current_power_limit>
		</module_power_readings>
		<clocks>
			<sm_clock>1755 MHz</sm_clock>
			<mem_clock>2619 MHz</mem_clock>
		</clocks>
		<max_clocks>
			<sm_clock>1980 MHz</sm_clock>
		</max_clocks>
		<fabric>
			<state>Completed</state>
			<status>Success</status>
			<cliqueId>7</cliqueId>
			<health>
				<bandwidth>Full</bandwidth>
				<route_unhealthy>False</route_unhealthy>
			</health>
		</fabric>
		<processes>
			<process_info>
				<pid>9101</pid>
				<process_name>python</process_name>
				<used_memory>60200 MiB</used_memory>
			</process_info>
		</processes>
	</gpu>
</nvidia_smi_log>
