# Stands in for the parts of Windows that nodebake's scripts use. The tree in ./out is drive C:.
# $machine holds what they would have done to it, and $calls each program that they ran.
$ErrorActionPreference = 'Stop'
$null = New-PSDrive -Name C -PSProvider FileSystem -Root "$PWD/out" -Scope Global
$env:SystemDrive = 'C:'
$environment = 'HKLM:\SYSTEM\CurrentControlSet\Control\Session Manager\Environment'
$global:machine = @{
    acls = @{}; links = @{}; services = @{}; rules = @{}; exclusions = @(); restarts = @()
    registry = @{ $environment = @{ Path = 'ExpandString %SystemRoot%;' } }
}
$global:calls = @()
# The programs that exit with 1.
$global:broken = @()

function Write-State { ConvertTo-Json @{ machine = $machine; calls = $calls } -Depth 9 -Compress }
function Write-Host {}
function Start-Sleep {}

function Invoke-Mock([string] $Name, $Arguments) {
    $global:calls += "$Name $Arguments"
    $global:LASTEXITCODE = [int] ($broken -contains $Name)
}
function sc.exe { Invoke-Mock sc $args }
function netsh.exe { Invoke-Mock netsh $args }
function schtasks.exe { Invoke-Mock schtasks $args }
function w32tm.exe { Invoke-Mock w32tm $args }
function docker.exe { Invoke-Mock docker $args }
function ctr.exe {
    if ($args[3] -eq 'import' -and (Get-Content -LiteralPath $args[4] -Raw) -notmatch 'manifest\.json') {
        throw "$($args[4]) is not a plain tar"
    }
    Invoke-Mock ctr $args
}
function Add-MpPreference([string[]] $ExclusionProcess) { $machine.exclusions += $ExclusionProcess }

function Get-Acl([string] $LiteralPath) {
    [pscustomobject] @{ Sddl = $machine.acls[$LiteralPath] } |
        Add-Member -PassThru ScriptMethod SetSecurityDescriptorSddlForm { $this.Sddl = $args[0] }
}
function Set-Acl([string] $LiteralPath, $AclObject) { $machine.acls[$LiteralPath] = $AclObject.Sddl }

function Test-Path([string] $LiteralPath) {
    if ($LiteralPath -like 'HKLM:*') { return $machine.registry.Contains($LiteralPath) }
    Microsoft.PowerShell.Management\Test-Path -LiteralPath $LiteralPath
}
function Get-Item {
    [CmdletBinding()] param([string] $LiteralPath, [switch] $Force)
    if ($LiteralPath -like 'HKLM:*') {
        [pscustomobject] @{ Values = $machine.registry[$LiteralPath] } | Add-Member -PassThru ScriptMethod GetValue {
            $text = $this.Values[$args[0]].Split(' ', 2)[1]
            if ($args[2] -eq 'DoNotExpandEnvironmentNames') { $text } else { $text.Replace('%SystemRoot%', 'C:\Windows') }
        }
    } elseif ($machine.links.Contains($LiteralPath)) {
        [pscustomobject] @{ LinkType = 'SymbolicLink'; Target = @($machine.links[$LiteralPath]) }
    } else {
        Microsoft.PowerShell.Management\Get-Item @PSBoundParameters
    }
}
function New-Item {
    [CmdletBinding()] param([string] $Path, [ValidateSet('SymbolicLink')] $ItemType, $Value, [switch] $Force)
    if (-not $ItemType) {
        $machine.registry[$Path] = @{}
    } elseif ((Test-Path (Split-Path $Path)) -and (Test-Path $Value)) {
        $machine.links.Add($Path, $Value)
    } else {
        throw "cannot link $Path to $Value"
    }
}
function New-ItemProperty {
    [CmdletBinding()] param($LiteralPath, $Name, [ValidateSet('String', 'ExpandString', 'MultiString', 'DWord')] $PropertyType, $Value, [switch] $Force)
    if (-not $Force) { $machine.registry[$LiteralPath].Add($Name, '') }
    $machine.registry[$LiteralPath][$Name] = "$PropertyType $Value"
}

function Get-Service { [CmdletBinding()] param($Name) $machine.services[$Name] }
function New-Service {
    [CmdletBinding()] param($Name, $DisplayName, $BinaryPathName)
    $machine.services.Add($Name, @{ PathName = $BinaryPathName })
}
function Start-Service { [CmdletBinding()] param($Name) $global:calls += "start $Name" }
function Restart-Service { [CmdletBinding()] param($Name, [switch] $Force) $machine.restarts += $Name }
function Get-CimInstance {
    [CmdletBinding()] param([ValidateSet('Win32_Service')] $ClassName, $Filter)
    $machine.services[$Filter.Split("'")[1]]
}
function Invoke-CimMethod {
    [CmdletBinding()] param([ValidateNotNull()] $InputObject, [ValidateSet('Change')] $MethodName, $Arguments)
    foreach ($key in $Arguments.Keys) { $InputObject[$key] = $Arguments[$key] }
    @{ ReturnValue = 0 }
}

function Get-NetFirewallRule { [CmdletBinding()] param($Name) $machine.rules[$Name] }
function New-NetFirewallRule {
    [CmdletBinding()] param($Name, [Parameter(Mandatory)] $DisplayName, $Enabled, $Direction, $Action, $Protocol, $LocalPort)
    $machine.rules.Add($Name, "$Enabled $Direction $Action $Protocol $LocalPort")
}
function Set-NetFirewallRule {
    [CmdletBinding()] param($Name, $Enabled, $Direction, $Action, $Protocol, $LocalPort)
    $machine.rules[$Name] = "$Enabled $Direction $Action $Protocol $LocalPort"
}

# These only note their arguments.
$noting = 'Set-NetIPInterface', 'New-NetIPAddress', 'New-NetRoute', 'Set-DnsClientServerAddress', 'Rename-Computer',
    'Import-Certificate', 'Set-Service', 'New-LocalUser', 'New-LocalGroup', 'Add-LocalGroupMember'
foreach ($name in $noting) { Set-Item "function:global:$name" ([scriptblock]::Create("`$global:calls += `"$name `$args`"")) }
foreach ($name in 'Get-NetRoute', 'Get-NetIPAddress', 'Remove-NetRoute', 'Remove-NetIPAddress', 'Get-LocalUser', 'Get-LocalGroupMember') {
    Set-Item "function:global:$name" {}
}
function Get-LocalGroup { [CmdletBinding()] param($Name, $SID) if ($SID -or $Name -like 'S-*') { @{ Name = "$SID$Name" } } }
function Get-NetAdapter {
    @{ Name = 'Ethernet'; MacAddress = '52-54-00-00-00-01'; ifIndex = 4 }, @{ Name = 'Ethernet 2'; MacAddress = '52-54-00-AB-CD-EF'; ifIndex = 7 }
}
